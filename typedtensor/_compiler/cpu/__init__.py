"""The host target: C for each kernel, built by the system's compiler and run on a thread pool."""
