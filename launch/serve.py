"""python launch/serve.py --model=runs/demo/export --port=8000"""

from ra2fd_jax.commands import serve

if __name__ == "__main__":
    serve.main()
