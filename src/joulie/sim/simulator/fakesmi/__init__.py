"""Imitates nvidia-smi, rocm-smi and amd-smi, on the files of an emulated node.

It is packed into one executable that runs without Joulie, so its modules import only each other, by
relative name, and the quick parts of the standard library.
"""
