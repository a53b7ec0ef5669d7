"""python launch/update.py --workdir=runs/own_data --knowledge=new.csv --output=runs/v2"""

from ra2fd_jax.commands import update

if __name__ == "__main__":
    update.main()
