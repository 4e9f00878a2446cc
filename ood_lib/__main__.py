import sys

from ood_lib.cli import main

sys.exit(main())
