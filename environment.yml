# From the checkout: micromamba create -f environment.yml (or: conda env create -f environment.yml)
name: fbhelpers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - cryptography>=47
  - imbalanced-learn>=0.13,<1
  - ipywidgets>=8.1,<9
  - jupyterlab>=4.2,<5
  - matplotlib-base>=3.11
  - numba>=0.61
  - pandas>=3.0,<4
  - papermill>=2.6,<3
  - pooch>=1.8
  - pyarrow>=17
  - pydantic>=2.8,<3
  - pytorch-cpu>=2.6
  - scikit-learn>=1.5
  - seaborn-base>=0.13.2
  - typer>=0.16
  - pip
  - pip:
      # This brings the rest, among them opacus, dp-accounting and river, which conda-forge lacks or has too old.
      - --editable .
