"""What is measured during `fit`, each behind the protocol in `base.py`.

A new measurement is a file here, and a line in `listed.py`.
"""
