# Public: check that no name or level here tells of a person. Every party needs the same file.
format: fbhelpers study
version: 1

# A study is answered once. For new rows, change the name.
name: stored

# The budget for all that a site sends, and how many sites are trusted to add their share of the noise.
epsilon: 2.0
delta: 1.0e-05
honest: 2

# What leaves the sites, besides the model: any of scores, diagnostics and monitoring.
release: [model, scores, diagnostics, monitoring]

# Each row's chance of being kept out of training, to score the models on.
held_out: 0.25
target: ill
classes: ['no', 'yes']
positive: 'yes'
group: [sex]

# A site is refused if it lacks a column, or often has a code that is not among its levels.
columns:
  age: {type: number}
  sex:
    type: category
    levels: [F, M]

# Each site's public key, and then the coordinator's certificate, from `fbhelpers keys`.
sites:
  north: ecdsa-sha2-nistp384 AAAAE2VjZHNhLXNoYTItbmlzdHAzODQAAAAIbmlzdHAzODQAAABhBFTMuaMZQ0gDiUs3WgYOcw2kYdtlcBO9wiuI+LMrMgSXKkAEqmB7XB6biZSk/5ktTsYLr7GU87AaPztL6ZjxMoAyKpFG7nTrQ8CB2qkWo/VV10cjkBt5tRrPi/9nq2kqoQ==
  south: ecdsa-sha2-nistp384 AAAAE2VjZHNhLXNoYTItbmlzdHAzODQAAAAIbmlzdHAzODQAAABhBBg/XXWyBqgAobQRQ6xLtZ4DSOiZjZxtFtcDBe0JVUdR7xF1aZyu4PfSAXia9lGVfuapQxeOiy07Nan8L1IWVWEUmyobmP0BSgxvRJ5gRgdm1J+VzO1S/irSqDNHIRMpbQ==
  west: ecdsa-sha2-nistp384 AAAAE2VjZHNhLXNoYTItbmlzdHAzODQAAAAIbmlzdHAzODQAAABhBF8Z6wIS4SKu8G8Jlx5oZUYf/4mQbxOsJWQgfDEdm9nSNtrZXbC1c5Qwcp93desutkF+vSqZKDoViGl2KfEI+FqQ+KfC2Y1izL/YheVKmmBYkJzKZ1MEyzRFGTlsxZUW4w==
coordinator: MIIBnjCCASOgAwIBAgIUKUnA/tjiEKcOKLaAdJ3podetk+MwCgYIKoZIzj0EAwMwIDEeMBwGA1UEAwwVZmJoZWxwZXJzIGNvb3JkaW5hdG9yMB4XDTI2MTIyODA0NDE1MFoXDTM2MTIyNTA0NDE1MFowIDEeMBwGA1UEAwwVZmJoZWxwZXJzIGNvb3JkaW5hdG9yMHYwEAYHKoZIzj0CAQYFK4EEACIDYgAEjiEqb4Ik0BmYh1sy5IqqiFRI7m6s6jGugmqjQrVPbgY95S9LOgW0ndZkvV8uaihW67cOp5eYFycxW8n5Kp3pciW+9ZkD9G3XMdMGTUO/bDm/Z+67XbBHk1pkz408HMVxox4wHDAaBgNVHREEEzARgglsb2NhbGhvc3SHBH8AAAEwCgYIKoZIzj0EAwMDaQAwZgIxAL4rG5kDbeMMZCFZa4vs7qv6sF0hDON5iab0K83lKtWzPVf8HeZ3Zz1JYv4ai4tBpAIxAJM1hhh0ETEwLUHuA7msRA7e2VQnL+ZSkao+TtyosU3TMyk7ncB5xWLyybZNUzKJlA==
