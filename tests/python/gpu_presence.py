"""Whether the GPU tests can run. The build copies this beside the scripts that hold them."""

import subprocess


def has_gpu():
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    except FileNotFoundError:
        return False
    return "GPU" in listed.stdout
