int first_after_reversing(bool barrier);

int main(int argc, char**) { return first_after_reversing(argc == 1) != 31; }
