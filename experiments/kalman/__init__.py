"""KalmanBELS's experiments. Run each as `python -m experiments.kalman.NAME`."""
