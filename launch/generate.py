"""python launch/generate.py --model=runs/demo/export --input=turns.jsonl --output=replies.jsonl"""

from ra2fd_jax.commands import generate

if __name__ == "__main__":
    generate.main()
