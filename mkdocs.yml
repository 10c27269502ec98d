site_name: posteriori
strict: true
use_directory_urls: false  # so that the site opens from a folder

theme:
  name: readthedocs
  highlightjs: false  # code is coloured when the site is built, so pages fetch nothing

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

extra_css: [site.css]

hooks: [scripts/site_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]

nav:
  - Home: index.md
  - Start here: [learn.md, tutorial.md, coming-from.md, command.md, explorer.md]
  - Data: [data.md, large-data.md]
  - Regression by formula: [formulas.md, priors.md, hierarchies.md, structured.md, joint.md]
  - Any other model:
      - models.md
      - distributions.md
      - time-series.md
      - gaussian-processes.md
      - discrete.md
  - Fitting and results: [methods.md, exact.md, results.md, checking.md, plots.md, storage.md]
  - Other tools: [conjugate.md, estimators.md, inverse.md, neural.md, calibration.md]
  - Whole jobs:
      - An A/B test: jobs/ab-test.md
      - A trial's visits: jobs/trial.md
      - Repeated measures: jobs/repeated-measures.md
      - Poststratification: jobs/poststratification.md
      - Odds ratios: jobs/odds-ratios.md
      - A mixed logistic model: jobs/mixed-logistic.md
      - A meta-analysis: jobs/meta-analysis.md
      - Survival: jobs/survival.md
      - Growth curves: jobs/growth.md
      - A forecast: jobs/forecast.md
  - Reference: [api.md, benchmarks.md, architecture.md]
