import sys

from triton_stencil.cli.main import main

sys.exit(main())
