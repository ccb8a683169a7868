apiVersion: v2
name: towline
description: Makes a Kubernetes or Juju controller behind a NAT reachable
version: 0.0.0  # scripts/package puts towline's own here
