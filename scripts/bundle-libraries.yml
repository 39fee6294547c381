# Small builds of libraries that a bundle takes in place of environment-cuda.yml's. With the usual ones come ICU
# and OpenBLAS, which fill a third of the archive. Only NumPy uses this BLAS, and training never does.
name: skerry-bundle-libraries
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libxml2-16=2.15.4=hbdfff7e_1
  - libsqlite=3.54.1=h0737f62_100
  - libblas=3.11.0=*netlib
  - libcblas=3.11.0=*netlib
  - liblapack=3.11.0=*netlib
