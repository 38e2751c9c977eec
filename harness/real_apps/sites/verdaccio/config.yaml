storage: storage
uplinks: {}
packages:
  "**": { access: $all }
log: { type: stdout, level: warn }
