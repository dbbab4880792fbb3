"""Export to ONNX: record with symbolic sizes, rewrite in ONNX's operators, and write the file."""
