# Ray's head asks three cloud metadata addresses where it runs, even with its statistics off, unless this file is in
# its home folder. So a Ray that we start gets this folder as its home.
provider:
  type: local
