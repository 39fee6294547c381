# environment.yml with PyTorch's own build for CUDA 13 (driver 580 or later). SKERRY_VARIANT=cuda selects it.
name: skerry-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pip:
      - torch==2.16.0
      - peft==0.22.0 # conda-forge's would bring its own PyTorch
      - pyarrow==27.0.0
      - tensorboard==2.20.0 # with the next, since conda-forge has them only for an older protobuf
      - wandb==0.25.1
      - fastparquet==2026.11.0 # a second writer of Parquet, for the tests
  # From here on, the same as environment.yml.
  - cxx-compiler=2.0.0
  - cmake=4.4.4
  - ninja=1.13.2
  - ccache=4.14
  - openmpi=5.0.11
  - hdf5=2.2.0=nompi*
  - libboost-devel=1.91.0
  - nlohmann_json=3.12.0
  - libhwy=1.4.0
  - zlib=1.3.2
  - gtest=1.17.0
  - gmock=1.17.0
  - python=3.12
  - numpy=2.5.4
  - h5py=3.16.0
  - h5netcdf=1.8.1
  - pandas=3.0.6
  - scipy=1.18.1
  - xarray=2026.9.0
  - matplotlib-base=3.11.2
  - safetensors=0.8.0
  - pybind11=3.0.1
  - tokenizers=0.23.3
  - huggingface_hub=1.32.0
  - transformers=5.17.0
  - optuna=4.8.0
  - tqdm=4
  - setuptools=80.10.2 # later ones lack pkg_resources, which TensorBoard imports
  - ipykernel=7.4.0
  - nbclient=0.11.0
  - hatchling=1.32.4
  - pip=26.2.1
  - pytest=9.1.1
  - pytest-xdist=3.8.0
