# `uv run nox -s docs` builds the manual into site/. The navigation comes from docs/README.md.
site_name: dsh-sdk
site_description: Typed judgments, answer review and refusal retries for agents in production.
hooks: [docs/_site/hooks.py]
exclude_docs: |
  /_site/*.py
  __pycache__/
watch: [packages]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false # Otherwise each page would fetch fonts from Google.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - navigation.top
    - search.highlight
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [_site/style.css]
extra:
  generator: false
  # The offline plugin would load a script of this name from a CDN, unless one is listed.
  polyfills: [_site/iframe-worker.js]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # As on GitHub, so that a link to a heading works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - offline
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)'
  - autorefs:
      resolve_closest: true
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            extensions: [unpack_typeddict, docs/_site/parameters.py]
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            line_length: 80
            members_order: [__all__, source]
            merge_init_into_class: true
            # Public names that are defined in these packages are documented where users import them.
            preload_modules: [dsh_judgment_contract, dsh_support]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true
