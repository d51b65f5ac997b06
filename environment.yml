# From the checkout: conda env create -f environment.yml (or: micromamba create -f environment.yml)
name: fbhelpers
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - ipywidgets>=8.1,<9
  - jupyterlab>=4.2,<5
  - matplotlib-base>=3.9
  - numba>=0.61
  - pandas>=3.0,<4
  - pyarrow>=17
  - scikit-learn>=1.5
  - seaborn-base>=0.13.2
  - pip
  - pip:
      - torch==2.13.0
      - --editable .
