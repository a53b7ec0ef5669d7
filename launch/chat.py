"""python launch/chat.py --model=runs/demo/export"""

from ra2fd_jax.commands import chat

if __name__ == "__main__":
    chat.main()
