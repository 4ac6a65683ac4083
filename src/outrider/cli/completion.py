"""`outrider completion`"""

import argparse

EXAMPLE = 'eval "$(outrider completion bash)"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "tcsh"])


def main(arguments: argparse.Namespace) -> int:
    import shtab

    from outrider.cli import COMMANDS, build_parser

    print(shtab.complete(build_parser(list(COMMANDS)), arguments.shell))
    return 0
