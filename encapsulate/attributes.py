"""The node attributes that steer clustering."""

# A string. Nodes that share it become one XlaLaunch.
CLUSTER = "_XlaCluster"
# A list of `loc:@NODE` strings. The node runs on the same device as each of those nodes.
COLOCATION = "_class"
# A string. A node that has it stays on the host, and so does all that it calls.
OUTSIDE_COMPILATION = "_xla_outside_compilation"
# A string. Two different scopes never share a cluster; a node without one may join any.
SCOPE = "_XlaScope"
# A bool. True clusters the node however small its group is, and false keeps it out of every
# cluster. A loop or a call that is kept out still has its functions clustered.
COMPILE = "_XlaCompile"
