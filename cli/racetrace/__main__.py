from racetrace.main import main

main()
