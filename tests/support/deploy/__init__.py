"""Runs Klamm as it is deployed: from the tarball, in a container, and on Kubernetes."""
