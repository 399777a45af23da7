"""Linear algebra, transforms, sorting and files, for distributed arrays.

`client` checks the arguments and plans the result. `worker` runs as one block on the holders of the
pieces, where LAPACK, SciPy or CuPy do the arithmetic and the collectives move the data.
"""
