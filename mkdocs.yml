site_name: typedtensor
site_description: Tensors that carry their shape, dtype and gradient tape in their type
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: ["docs/hooks.py:FencedExamples"]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 80

nav:
  - index.md
  - Start:
      - tutorial.md
      - from-pytorch.md
      - upstream.md
      - examples.md
      - editors.md
  - Tensors and types:
      - shapes.md
      - runtime-checks.md
      - tensors.md
      - tape.md
      - transforms.md
      - graph.md
      - linalg.md
      - distributions.md
  - Training:
      - modules.md
      - layers.md
      - optimizers.md
      - data.md
      - checkpoints.md
      - onnx.md
      - debugging.md
      - testing.md
      - cli.md
  - Speed:
      - compiling.md
      - kernels.md
      - control-flow.md
      - devices.md
      - distributed.md
      - benchmarks.md
  - architecture.md
  - API reference:
      - api/typedtensor.md
      - api/typedtensor.nn.md
      - api/typedtensor.nn.init.md
      - api/typedtensor.optim.md
      - api/typedtensor.linalg.md
      - api/typedtensor.distributions.md
      - api/typedtensor.data.md
      - api/typedtensor.distributed.md
      - api/typedtensor.testing.md
