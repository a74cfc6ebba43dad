# An example inventory: five sites, each serving a strip of Beijing.
# Put in your own hosts. On PlanetLab the user is the slice's name.
user: example_dense
key: cluster.key
hosts:
  - {host: athens.example.org, serves: [115.0, 39.0, 116.32, 41.5]}
  - {host: paris.example.org, serves: [116.32, 39.0, 116.375, 41.5]}
  - {host: helsinki.example.org, serves: [116.375, 39.0, 116.425, 41.5]}
  - {host: boston.example.org, serves: [116.425, 39.0, 116.47, 41.5]}
  - {host: 203.0.113.7, port: 2222, serves: [116.47, 39.0, 118.0, 41.5]}
