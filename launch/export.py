"""python launch/export.py --workdir=runs/demo --stage=teacher --output=teacher/"""

from ra2fd_jax.commands import export

if __name__ == "__main__":
    export.main()
