"""What runs inside the user's Python. It needs version 3.10, the standard library and the framework being hooked.

Modules here import one another relatively, and nothing else of racetrace. Each framework has a folder of its own
name, so this folder must never be on sys.path.
"""
