"""The experiments of the AOS-ELM paper. Run each as `python -m experiments.aoselm.NAME`."""
