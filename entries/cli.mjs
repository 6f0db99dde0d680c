#!/usr/bin/env node
import '#cli/main'
