from .chains import Chains as Chains
from .sampling import gibbs as gibbs
