import sys

from pool._cli import main

sys.exit(main())
