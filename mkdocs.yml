site_name: hf_pretrain
# `make docs` copies the pages there.
docs_dir: build/docs
exclude_docs: model_cards/template.md
theme: {name: readthedocs, highlightjs: false}
validation: {anchors: warn, omitted_files: warn}
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_section_style: list
            filters: ["!^_", "!^on_"]
            members: false
nav:
  - README.md
  - 中文: README.zh.md
  - Jobs: [docs/few-labels.md, docs/tagging.md, docs/hub-encoders.md, docs/raw-text.md, docs/callbacks.md,
           docs/pre-training.md,
           docs/transformers.md, docs/deploying.md, docs/old-weights.md, docs/looking.md]
  - Methods: [docs/choosing.md, docs/auto.md, docs/word2vec.md, docs/glove.md, docs/language-models.md, docs/elmo.md,
              docs/gpt.md, docs/cross-view.md]
  - Reference: [docs/commands.md, docs/api.md, docs/data.md, docs/hub.md, docs/long-runs.md, docs/recipes.md,
                docs/results.md, docs/architecture.md]
  - Method cards: [model_cards/word2vec.md, model_cards/glove.md, model_cards/sequence-lstm.md, model_cards/elmo.md,
                   model_cards/ulmfit.md, model_cards/gpt.md, model_cards/cross-view.md, model_cards/self-training.md]
