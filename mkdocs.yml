site_name: keras_dbc
strict: true
theme:
  name: readthedocs
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocs-jupyter:
      include_source: true
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_", "!^on_"]
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - index.md
  - tutorial.ipynb
  - recipes.md
  - Guides:
      - validation.md
      - folds.md
      - stopping.md
      - assessing.md
      - diagnosing.md
      - dbc.md
      - predictor.md
      - tensorboard.md
  - Reference:
      - api.md
      - warnings.md
      - supported.md
      - privacy.md
      - upgrading.md
  - Measurements:
      - results.md
      - speed.md
      - benchmarks.md
