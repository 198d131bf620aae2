site_name: talweg
docs_dir: build/manual  # docs/stage.py fills it.
site_dir: build/site
use_directory_urls: false  # So that the folder can be read without a server.

theme:
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions: [pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            show_bases: false
            show_root_heading: true
            separate_signature: true
            show_source: false
            docstring_section_style: list
            docstring_options: {warnings: false}

nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Tables:
      - tables.md
      - columns.md
      - models.md
      - additive.md
      - neural.md
      - judging.md
      - standard-errors.md
      - explain.md
      - report.md
      - export.md
      - memory.md
      - spark.md
  - PyTorch:
      - pytorch.md
      - consensus.md
      - growing-batches.md
  - Reference:
      - commands.md
      - python.md
      - outputs.md
      - model-format.md
      - limits.md
      - CHANGELOG.md
  - Background:
      - algorithms.md
      - casgd-paper.md
      - adadb-paper.md
      - architecture.md
  - Benchmarks:
      - benchmarks.md
      - spark-benchmarks.md
      - pytorch-benchmarks.md
