"""Following the chains and names of the code that runs, to all that it can read or change."""

from .bytecode import Chain as Chain
from .bytecode import Uses as Uses
from .bytecode import names_in as names_in
from .bytecode import uses_of as uses_of
from .frames import Reach as Reach
from .frames import follows_arguments as follows_arguments
from .structure import is_structure as is_structure
from .structure import is_users_callable as is_users_callable
