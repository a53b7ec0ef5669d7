"""python launch/compare.py --runs=runs/a,runs/b --output=comparison/"""

from ra2fd_jax.commands import compare

if __name__ == "__main__":
    compare.main()
