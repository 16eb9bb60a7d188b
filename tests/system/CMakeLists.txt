sluice_add_test(system
  SOURCES core_spread_test.cpp intrusive_list_test.cpp limits_test.cpp
  USES sluice_test_support)
