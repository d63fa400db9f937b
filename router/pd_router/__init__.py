"""The OpenAI front door of one PDCluster."""
