"""Running a program on those values: statements, expressions, calls, classes and imports."""
