"""python launch/evaluate.py --config=configs/dstc9.py --predictions=entry.json"""

from ra2fd_jax.commands import evaluate

if __name__ == "__main__":
    evaluate.main()
