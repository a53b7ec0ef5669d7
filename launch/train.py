"""python launch/train.py --config=configs/demo.py [--workdir=DIRECTORY] [--config.KEY=VALUE]"""

from ra2fd_jax.commands import train

if __name__ == "__main__":
    train.main()
