"""Says which pool each process belongs to, and in which role. Pure, like the policy.

A role follows from the process tree, from what runtimes recognise, and from a little history that is spelled out in
`placement.Placement`. When the tree changes, only the processes that can depend on the change are placed again.
"""
