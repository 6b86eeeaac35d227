"""Devices and hosts, behind fleets and sweeps."""
