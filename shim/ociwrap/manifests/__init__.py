"""From a Pod's YAML to the bundles that it would get, and judging those with no node."""
