base: healthy
description: The driver's libraries are mounted as on GKE, on no loader path
container: {off_path: true}
