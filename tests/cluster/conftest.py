from cluster.pair import nodes as nodes
