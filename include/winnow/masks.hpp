// Which keys a query sees. Masks work on logical positions.
#pragma once

#include <winnow/masks/any.hpp>
#include <winnow/masks/combinators.hpp>
#include <winnow/masks/concept.hpp>
#include <winnow/masks/materialized.hpp>
#include <winnow/masks/positions.hpp>
