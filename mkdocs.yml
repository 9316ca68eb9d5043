site_name: tf_agents_lite
site_description: Reinforcement learning for TensorFlow 2 and Keras 3
use_directory_urls: false  # The site also opens from the file system.
exclude_docs: results/*.csv

theme:
  name: material
  font: false  # Web fonts would need the network.
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  unrecognized_links: warn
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
          paths: [.]
          options:
            allow_inspection: false  # Reading the source avoids importing TensorFlow.
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false

nav:
  - Tutorial: index.md
  - How-to:
      - environments.md
      - runs.md
      - cloning.md
      - serving.md
      - scaling.md
      - notebooks.md
      - extending.md
      - new_algorithm.md
      - migrating.md
  - Algorithms:
      - algorithms/sac.md
      - algorithms/ddpg.md
      - algorithms/td3.md
      - algorithms/mve.md
      - algorithms/steve.md
      - algorithms/ppo.md
      - algorithms/dqn.md
      - algorithms/bc.md
      - algorithms/value_expansion.md
  - Reference:
      - api.md
      - settings.md
      - performance.md
      - architecture.md
