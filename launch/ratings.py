"""python launch/ratings.py --runs=runs/demo --sheet=sheet.xlsx
python launch/ratings.py --score=anna.xlsx,ben.csv --key=sheet.key.json
"""

from ra2fd_jax.commands import ratings

if __name__ == "__main__":
    ratings.main()
