# `make docs` builds the site. MkDocs refuses a configuration that lies directly among the pages.
site_name: jupyter-pool
docs_dir: ..
site_dir: ../../build/docs
exclude_docs: |
  /mkdocs/*
  !/mkdocs/site.css
extra_css: [mkdocs/site.css]
use_directory_urls: false
hooks: [hooks.py]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: readthedocs
  highlightjs: false # or every page would fetch it from elsewhere

markdown_extensions:
  - codehilite: { guess_lang: false, noclasses: true }
  - toc: { permalink: "#" }

nav:
  - Home: index.md
  - Start:
      - Tutorial: tutorial.md
      - choosing.md
      - matlab.md
      - upgrading.md
  - Guides:
      - cluster.md
      - laptop.md
      - gpus.md
      - pytorch.md
      - checkpoints.md
      - batch.md
      - debugging.md
      - site.md
      - troubleshooting.md
  - Reference:
      - Magics, commands and names: reference.md
      - glossary.md
      - loops.md
      - spmd.md
      - arrays.md
      - numerics.md
      - pools.md
      - profiles.md
      - schedulers.md
      - hpcpack.md
      - mpi.md
      - lab.md
      - security.md
      - timeline.md
      - doctor.md
      - doctor-causes.md
      - environment.md
      - network.md
  - The project:
      - architecture.md
      - benchmarks.md
      - scale.md
      - tested.md
