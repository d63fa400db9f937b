apiVersion: v2
name: pdcluster
description: Prefill/decode-disaggregated LLM serving, with links and roles as cluster state
type: application
version: 0.1.0
appVersion: 0.1.0
# Agents learn a pod's node from its token, which holds it from 1.30 on.
kubeVersion: ">=1.30.0-0"
